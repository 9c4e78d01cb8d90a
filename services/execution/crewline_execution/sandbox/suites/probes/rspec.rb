# Records what RSpec runs. From here on, tests see nothing of the probes.
require "json"

module CrewlineProbe
  { "PATH" => "#{__dir__}/bin:", "SPEC_OPTS" => %( -r "#{__FILE__}") }.each do |name, own|
    rest = ENV.fetch(name, "").gsub(own, "")
    ENV[name] = rest.empty? ? nil : rest
  end
  File.write("#{__dir__}/running/#{Process.pid}", "")
  REPORT = File.open("#{__dir__}/reports/#{Process.pid}", "a").tap { |file| file.sync = true }

  ONLY = File.readlines("#{__dir__}/only", chomp: true)

  def self.record(event)
    RSpec.configuration.failure_exit_code = 0 if event[:outcome] == "failed"
    REPORT.puts(JSON.generate(event))
  end

  def example_finished(example)
    outcome = { passed: "passed", failed: "failed" }.fetch(example.execution_result.status, "skipped")
    file = File.expand_path(example.metadata[:rerun_file_path])
    # An example with no description is named after its line, or after an object's address.
    name = example.full_description.scrub.gsub(/example at \S+|0x\h{8,}/, "")
    CrewlineProbe.record(file: file, name: name.strip, outcome: outcome)
    super
  end

  def notify_non_example_exception(exception, context)
    CrewlineProbe.record(name: context.lines.first.strip, outcome: "broken")
    super
  end

  def fail_fast_limit_met?
    false
  end

  def finish
    super
    CrewlineProbe.record(end: true)
  end

  record(runner: "rspec")
  RSpec::Core::Reporter.prepend(self)
  unasked = ->(path) { !ONLY.include?(File.expand_path(path)) }
  RSpec.configuration.filter_run_excluding(rerun_file_path: unasked) unless ONLY.empty?
end
