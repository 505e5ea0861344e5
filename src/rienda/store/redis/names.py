"""The names of keys. Braces keep what one script changes on one node of a cluster."""

SECRET = "rienda:secret"
SWITCHES = "rienda:switches"
RUN_INDEX = "rienda:runs"
OWNER_MARK = "@"  # a shard's name can't be empty, and an owner's can
HOLD = "hold:"  # before a receipt's id, as a field of a desk
BOOKED = b"-"  # in place of a hold that another process has booked


def prefix_of(shard: str) -> str:
    return f"rienda:{{{shard}}}:"


def desk_of(shard: str, process: str) -> str:
    """A hash of one process's open holds, its last commit, and the receipts that it may not have written."""
    return f"{prefix_of(shard)}desk:{process}"


def of_owner(owner: str, name: str) -> str:
    return f"rienda:{{{OWNER_MARK}{owner}}}:{name}"


def of_run(key: str) -> str:
    owner, _, run_id = key.partition("/")
    return of_owner(owner, f"run:{run_id}")


def of_anchor(owner: str, anchor: int) -> str:
    return of_owner(owner, f"anchor:{anchor:x}")
