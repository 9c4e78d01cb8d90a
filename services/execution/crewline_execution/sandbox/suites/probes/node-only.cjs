// `node --test` starts a process for each file. One that wasn't asked for ends here.
"use strict";
const asked = require("./run.cjs").only.includes(require("path").resolve(process.argv[1] || ""));
if (process.env.NODE_TEST_CONTEXT && !asked && require("worker_threads").isMainThread) {
  // What a test forks inherits both the variable and this option.
  if (require("fs").existsSync(`${__dirname}/running/${process.ppid}`)) process.exit(0);
}
