"""What can go wrong, each with a message for whoever can put it right."""


class SandboxError(Exception):
    """The platform's own work failed: git, a scanner or the disk. Its origin is `infra`."""


class SandboxUnavailableError(SandboxError):
    """This machine can't confine commands. The message gives the user's choices."""


class FileToolError(Exception):
    """A file tool was asked for something that it can't do. The message is for the model."""
