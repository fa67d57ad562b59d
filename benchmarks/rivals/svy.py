import svy

FRAME = "polars"


def _sample(df):
    return svy.Sample(df, svy.Design(stratum="h", psu="psu", wgt="d"))


def _rake(sample, spec):
    return sample.weighting.rake(controls=spec["counts"], tol=1e-8, wgt_name="w")


def _calibrate(sample, spec):
    controls = {svy.Cat(name): counts for name, counts in spec["counts"].items()} | spec["totals"]
    return sample.weighting.calibrate(controls=controls, wgt_name="w")


def _replicates(df, spec, step):
    data = step(_sample(df).weighting.create_bs_wgts(spec["replicates"], rstate=1), spec).data
    return [data[f"w{number + 1}"].to_numpy() for number in range(spec["replicates"])]


def raking(df, spec):
    return _rake(_sample(df), spec).data["w"].to_numpy()


def linear(df, spec):
    return _calibrate(_sample(df), spec).data["w"].to_numpy()


def replicates_raking(df, spec):
    return _replicates(df, spec, _rake)


def replicates_linear(df, spec):
    return _replicates(df, spec, _calibrate)


def domains(df, spec):
    estimation = _calibrate(_sample(df), spec).estimation
    tables = [
        estimate("y", by="dom").to_polars().sort("dom") for estimate in (estimation.total, estimation.mean)
    ]
    return [table[column].to_numpy() for table in tables for column in ("est", "se")]
