"""Every code that a trial's `problems` can hold, and what it means."""

# The trial ran, but not as its arm declares, so it is not counted.
INVALIDATING = {
    "mcp_not_connected": "an MCP server of the arm was not connected",
    "tools_denied": "every call of the arm's tools was denied",
    "tools_failing": "every call of the arm's tools failed",
    "model_mismatch": "another model answered",
    "tools_mismatch": "the tools were not as declared",
    "plugins_mismatch": "the plugins were not as declared",
    "version_mismatch": "another CLI version ran",
    "contaminated": "it reached another arm's tool or index",
    "workspace_modified": "a read-only trial changed tracked files",
    "no_request": "the CLI answered the prompt itself, with no model",
    "duplicate": "another row has the same trial id",
}
# These say that the arm is set up wrongly, not that the agent misbehaved.
BROKEN_SETUP = frozenset(INVALIDATING) - {"contaminated", "workspace_modified", "duplicate", "no_request"}

# The trial worked until a limit of its own. It counts, as not passed, and its figures are lower bounds.
OWN_LIMITS = {
    "timeout": "it worked until its timeout",
    "trial_usd": "it spent its trial_usd",
    "max_turns": "it used its max_turns",
}

# No later trial could fare better, so the run stops.
FATAL = {
    "authentication_failed": "the API refused the credential; log in with `claude` or set a valid key",
    "billing_error": "the account has no credit left; add credit",
    "model_not_found": "the API does not know the model; correct `model` and start a new run",
}

OTHER = {
    "contamination_attempt": "it tried to reach another arm's tool, and failed",
    "broken_lines": "some lines of its log could not be read",
    "ungraded": "a grader failed",
    "lingered": "the process stayed after its result, and was ended",
    "stall": "it made no progress until the stall limit",
    "cancelled": "it was cancelled",
    "stopped": "the run was stopped",
    "total_usd": "the run's budget was spent",
    "disk_full": "the disk is full",
    "runner_died": "the runner died",
    "runner_error": "the runner met an error",
    "no_result": "the CLI ended with no result",
    "launch_failed": "the CLI did not start",
    "agent_error": "the CLI reported an error",
    "prompt_too_long": "the prompt was too long for the model",
    "invalid_request": "the API refused a request",
    "rate_limit": "a rate or plan limit was reached",
    "server_error": "the API was overloaded or the connection dropped",
    "clone_failed": "its repo could not be fetched",
    "setup_failed": "the arm's setup failed",
    "before_each_failed": "the arm's before_each failed",
    "check_failed": "the rehearsal found errors",
    "arm_held": "its arm is held, because the arm's first trials were invalid",
    "allowance_spent": "its earlier attempts spent its trial_usd; `resume --trial-budget` raises that",
    "decided": "the result was already decided",
}

_MEANINGS = INVALIDATING | OWN_LIMITS | FATAL | OTHER


def explain(code: str) -> str:
    return _MEANINGS.get(code, code)
