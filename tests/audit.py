"""What a reader can work out from a published table, by linear programs that share no code with the package."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.optimize import linprog

ALL = "(all)"


def random_units(rng, shape, per_cell=8.0, weighted=True):
    """Skewed values in cells of uneven size: some empty, some with one unit, and some with only zeros."""
    cells = np.array(list(np.ndindex(*shape)))
    counts = rng.poisson(per_cell * rng.gamma(2, 0.5, len(cells)))
    counts[rng.integers(len(cells))] = 1
    rows = np.repeat(np.arange(len(cells)), counts)
    y = (
        rng.lognormal(4, 1.3, len(rows))
        * (rng.random(len(rows)) > 0.05)
        * (rng.random(len(cells)) > 0.04)[rows]
    )
    w = np.where(y > 150, 1, rng.choice([1, 1, 2, 5], len(rows))) if weighted else np.ones(len(rows))
    columns = {
        name: [f"{name}{code:02}" for code in cells[rows, k]] for k, name in enumerate("abcd"[: len(shape)])
    }
    return pl.DataFrame(columns | {"y": y, "w": 1.0 * w})


def protection_range(y, w, least=3, p=10, dominance=(), protection=10):
    """None for a safe cell. The weights are whole, so the population can be written out."""
    x, total = np.sort(np.repeat(y, w.astype(int)))[::-1], w @ y
    needs = [100 / k * x[:n].sum() - total for n, k in dominance] + [p / 100 * x[0] - x[2:].sum()] * bool(p)
    if (np.count_nonzero(y) or len(y)) < least or max(needs, default=0) > 1e-9:
        return max([*needs, protection / 100 * total])
    return None


@dataclass
class Audit:
    cells: int = 0
    sensitive: int = 0
    secondary: int = 0
    margins_lost: int = 0
    pinned: int = 0  # for an outsider
    pinned_for_contributor: int = 0
    printed: int = 0  # sensitive cells that were shown


def audit(df, tables, **rules):
    """The reader has the published cells to the last digit, and knows which are empty and that none is negative."""
    by = sorted({name for table in tables for name in table.by})
    inner = df.group_by(by, maintain_order=True).agg("y", "w")
    units = [(np.array(y), np.array(w)) for y, w in zip(inner["y"].to_list(), inner["w"].to_list())]
    truth = np.array([y @ w for y, w in units])
    alone = {part for part, (y, _) in enumerate(units) if np.count_nonzero(y) == 1 or len(y) == 1}
    found, shown, secrets, levels = Audit(), [], [], {name: inner[name].to_numpy() for name in by}
    for table in tables:
        for row in table.rows():
            member = np.ones(len(truth), bool)
            for name in table.by:
                member &= (levels[name] == row[name]) | (row[name] == ALL)
            y, w = (np.concatenate(each) for each in zip(*(units[part] for part in np.flatnonzero(member))))
            reach, is_shown = protection_range(y, w, **rules), not np.isnan(row["estimate"])
            found.cells += 1
            found.sensitive += reach is not None
            found.printed += reach is not None and is_shown
            found.secondary += reach is None and not is_shown
            found.margins_lost += reach is None and not is_shown and ALL in row.values()
            if is_shown:
                shown.append(member)
            elif reach is not None:
                secrets.append((member, reach))
    equations = np.array(shown, float).reshape(-1, len(truth))

    def reaches(member, sign, reach, known=None):
        """Whether the cell could lie this far to one side, and the table that shows it."""
        bounds = [(x, x) if part == known else (0, 1e3 * truth.sum()) for part, x in enumerate(truth)]
        best = linprog(-sign * member, A_eq=equations, b_eq=equations @ truth, bounds=bounds)
        assert best.success
        secret = member @ truth - (0 if known is None else member[known] * truth[known])
        needed = min(reach, secret) if sign < 0 else max(reach, 1e-3)
        return sign * (member @ (best.x - truth)) >= needed * (1 - 1e-5) - 1e-6, best.x

    for member, reach in secrets:
        own = set(np.flatnonzero(member & ((truth > 0) | (member @ truth == 0))))
        for sign in (1, -1):
            safe, table = reaches(member, sign, reach)
            found.pinned += not safe
            # A contributor whose cell has its true value in some such table cannot rule that table out.
            doubters = {part for part in alone if {part} != own}
            while safe and (doubters := {part for part in doubters if abs(table[part] - truth[part]) > 1e-9}):
                safe, table = reaches(member, sign, reach, doubters.pop())
                found.pinned_for_contributor += not safe
    return found
