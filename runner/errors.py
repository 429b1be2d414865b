"""The one error that is shown to people as it is."""


class UserError(Exception):
    """A wrong call, config or file. The message names the cause and, where there is one, the fix."""
