// One run of a JavaScript runner. From its start, tests see nothing of the probes.
"use strict";
const { openSync, readFileSync, writeSync, writeFileSync } = require("fs");
const { stringify } = JSON;

const hidden = {
  PATH: `${__dirname}/bin:`,
  NODE_OPTIONS: ` --require "${__dirname}/node.cjs"`,
  SPEC_OPTS: ` -r "${__dirname}/rspec.rb"`,
};

exports.only = readFileSync(`${__dirname}/only`, "utf8").split("\n").filter(Boolean);

exports.hide = () => {
  writeFileSync(`${__dirname}/running/${process.pid}`, "");
  for (const [name, own] of Object.entries(hidden)) {
    const rest = (process.env[name] || "").split(own).join("");
    if (rest) process.env[name] = rest;
    else delete process.env[name];
  }
};

exports.start = (runner) => {
  exports.hide();
  const report = openSync(`${__dirname}/reports/${process.pid}`, "a");
  const record = (event) => writeSync(report, `${stringify(event)}\n`);
  record({ runner });
  let failed = false;
  return {
    test(file, titles, outcome) {
      failed = failed || outcome === "failed" || outcome === "broken";
      record({ file, name: titles.filter(Boolean).join(" > "), outcome });
    },
    end: () => record({ end: true }),
    hasFailed: () => failed,
  };
};
