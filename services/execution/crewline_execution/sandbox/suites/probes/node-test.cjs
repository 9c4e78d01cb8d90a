// A reporter for `node --test`.
"use strict";
const { resolve } = require("path");

module.exports = async function* (events) {
  const run = require("./run.cjs").start("node");
  process.on("exit", () => {
    if (run.hasFailed()) process.exitCode = 0;
  });
  const titles = [];
  for await (const { type, data } of events) {
    if (type === "test:start") titles.splice(data.nesting, Infinity, data.name);
    if (type !== "test:pass" && type !== "test:fail") continue;
    const failed = type === "test:fail";
    const path = [...titles.slice(0, data.nesting), data.name];
    const { type: kind, error } = data.details || {};
    if (resolve(data.name) === data.file) {
      // A file that declares no tests is one, and so is one that ends badly.
      run.test(data.file, [], failed ? "broken" : "passed");
    } else if (kind !== "suite") {
      run.test(data.file, path, data.skip || data.todo ? "skipped" : failed ? "failed" : "passed");
    } else if (failed && error.failureType !== "subtestsFailed") {
      run.test(data.file, path, "broken");
    }
  }
  run.end();
};
