// Records what Jest, Vitest and Mocha run, and has AVA write TAP. Node loads it first.
"use strict";
const fs = require("fs");
const Module = require("module");
const { resolve } = require("path");
const { hide, only, start } = require("./run.cjs");

const OUTCOMES = { passed: "passed", failed: "failed" };
const load = Module._load;

function recordFile(run, file, tests, failed) {
  for (const { ancestorTitles, title, status } of tests) {
    run.test(file, [...ancestorTitles, title], OUTCOMES[status] || "skipped");
  }
  if (failed && !tests.some((test) => test.status === "failed")) run.test(file, [], "broken");
}

function watchJest(core) {
  async function runCLI(options, projects) {
    Module._load = load;
    const run = start("jest");
    const narrowed = only.length ? { _: only, runTestsByPath: true, passWithNoTests: true } : {};
    const outcome = await core.runCLI({ ...options, ...narrowed, bail: 0 }, projects);
    for (const file of outcome.results.testResults) {
      recordFile(run, file.testFilePath, file.testResults, file.testExecError);
    }
    run.end();
    if (run.hasFailed()) outcome.results.success = true;
    return outcome;
  }
  return Object.create(core, { runCLI: { value: runCLI, enumerable: true } });
}

function watchMocha(Mocha) {
  const runTests = Mocha.prototype.run;
  Module._load = load;
  Mocha.prototype.run = function (done) {
    Mocha.prototype.run = runTests;
    const run = start("mocha");
    const record = (outcome) => (test) => {
      const file = test.file || (test.parent && test.parent.file);
      run.test(file, test.titlePath(), test.type === "hook" ? "broken" : outcome);
    };
    if (only.length) narrowMocha(this);
    neverBail(this.suite);
    this.options.bail = false;
    return runTests
      .call(this, done && ((failures) => done(run.hasFailed() ? 0 : failures)))
      .on("pass", record("passed"))
      .on("fail", record("failed"))
      .on("pending", record("skipped"))
      .on("end", run.end);
  };
}

function narrowMocha(mocha) {
  const asked = (file) => !file || only.includes(resolve(file));
  mocha.files = mocha.files.filter(asked);
  mocha.suite.suites = mocha.suite.suites.filter(({ file }) => asked(file));
  mocha.suite.tests = mocha.suite.tests.filter(({ file }) => asked(file));
}

function neverBail(suite) {
  suite.bail(false);
  suite.suites.forEach(neverBail);
}

function watchVitest(program, given) {
  if (given.some((word) => word.startsWith("--outputFile") && !word.startsWith("--outputFile."))) {
    return hide();
  }
  const run = start("vitest");
  const report = `${__dirname}/vitest-${process.pid}.json`;
  const usual = given.some((word) => word.startsWith("--reporter")) ? [] : ["--reporter=default"];
  addOptions(...usual, "--reporter=json", `--outputFile.json=${report}`);
  if (only.length) addOptions(...only);
  if (!require(resolve(program, "../package.json")).version.startsWith("0.")) {
    const at = process.argv.findIndex((word) => /^--bail(=|$)/.test(word));
    if (at > 0) process.argv.splice(at, process.argv[at] === "--bail" ? 2 : 1);
    addOptions("--bail=0");
  }
  process.on("exit", () => {
    if (!fs.existsSync(report)) return;
    for (const file of JSON.parse(fs.readFileSync(report, "utf8")).testResults) {
      recordFile(run, file.name, file.assertionResults, file.status === "failed");
    }
    run.end();
    if (run.hasFailed()) process.exitCode = 0;
  });
}

function addOptions(...options) {
  const end = process.argv.indexOf("--");
  process.argv.splice(end < 0 ? process.argv.length : end, 0, ...options);
}

const [, script = "", ...given] = process.argv;
const program = fs.existsSync(script) ? fs.realpathSync(script) : "";
if (/\/vitest\/vitest\.mjs$/.test(program)) {
  watchVitest(program, given);
} else if (/\/ava\/(entrypoints\/)?cli\.m?js$/.test(program)) {
  hide();
  if (!given.some((word) => /^(--tap|-t|--verbose|-v)$/.test(word))) addOptions("--tap");
  process.argv = process.argv.filter((word) => word !== "--fail-fast");
  addOptions("--no-fail-fast");
} else {
  Module._load = function (request) {
    const loaded = load.apply(this, arguments);
    if (request === "@jest/core") return watchJest(loaded);
    const Mocha = /mocha/.test(request) && loaded && (loaded.Mocha || loaded);
    if (Module._load !== load && Mocha && Mocha.Runner && Mocha.prototype) watchMocha(Mocha);
    return loaded;
  };
}
