"""A sandbox's settings, for tests that use one without a service."""

from crewline.gates.v1.environment_pb2 import Command
from crewline_execution.sandbox import Environment


def environment(setup="", test="", project_id="prj_1", **settings):
    """`setup` and `test` are a command, or a list of them."""
    return Environment(project_id, setup=_steps(setup), suites=_steps(test), **settings)


def _steps(commands):
    listed = commands if isinstance(commands, list) else filter(None, [commands])
    return tuple(Command(command=each) if isinstance(each, str) else each for each in listed)
