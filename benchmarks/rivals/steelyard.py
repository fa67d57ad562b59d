from functools import partial

import numpy as np

import steelyard as sy

FRAME = "polars"


def _fit(df, spec, method):
    targets = sy.Targets(counts=spec["counts"], totals={} if method == "raking" else spec["totals"])
    sample = sy.Sample(df, weight="d", strata="h", cluster="psu")
    return sample.calibrate(targets, method=method, bounds=spec["bounds"] if method == "logit" else None)


def _weights(df, spec, method):
    return _fit(df, spec, method).weights


def _replicates(df, spec, method):
    plan = sy.Replication("bootstrap", count=spec["replicates"], workers=1)
    return list(_fit(df, spec, method).replicate_weights(plan).columns.values())


raking, linear, logit, dirichlet = (
    partial(_weights, method=m) for m in ("raking", "linear", "logit", "dirichlet")
)
replicates_raking, replicates_linear, replicates_logit = (
    partial(_replicates, method=m) for m in ("raking", "linear", "logit")
)


def domains(df, spec):
    fit = _fit(df, spec, "linear")
    tables = [estimate("y", by="dom", variance="linearization") for estimate in (fit.total, fit.mean)]
    return [table[column][np.argsort(table["dom"])] for table in tables for column in ("estimate", "se")]
