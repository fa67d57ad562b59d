"""weightipy takes no design weights, so it meets the same margins from equal weights."""

import weightipy

FRAME = "pandas"


def raking(df, spec):
    weights = weightipy.weight(
        df[list(spec["counts"])], weightipy.scheme_from_dict(spec["counts"])
    ).to_numpy()
    return weights * (spec["size"] / weights.sum())
