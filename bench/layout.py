"""Figures and tables as Markdown that also lines up in a terminal. What is unknown shows as -."""


def ms(seconds: float | None) -> str:
    return "-" if seconds is None else format(1e3 * seconds, ".3g" if seconds < 0.1 else ".0f")


def us(seconds: float | None) -> str:
    return "-" if seconds is None else f"{1e6 * seconds:.2f}"


def times(ratio: float | None) -> str:
    return "-" if ratio is None else f"{ratio:.2f}x"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.0%}"


def mib(size: int | None) -> str:
    return "-" if size is None else f"{size / 2**20:.2f}"


def table(heading: list[str], lines: list[list[str]], words: int = 1) -> str:
    """The first `words` columns are set to the left. One that says nothing is left out."""
    columns, rules = [], []
    for index, column in enumerate(zip(heading, *lines, strict=True)):
        if set(column[1:]) - {"-"}:
            width, left = max(3, *map(len, column)), index < words
            columns.append([cell.ljust(width) if left else cell.rjust(width) for cell in column])
            rules.append("-" * width if left else "-" * (width - 1) + ":")
    rows = list(zip(*columns, strict=True))
    return (
        "\n".join(f"| {' | '.join(row)} |" for row in (rows[0], rules, *rows[1:])) if rows else ""
    )
