"""A parameter's name as a variable of a posterior."""


def variable_name(name: str) -> str:
    """A DataTree reads "/" as a path, and a posterior's dimensions have taken two names."""
    return name + "_" if name in ("chain", "draw") else name.replace("/", "|")
