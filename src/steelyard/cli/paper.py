"""steelyard paper"""

from steelyard.cli import printing
lazy from steelyard.studies.paper import study


def paper(
    *,
    samples: int = 500,
    rng: int = 1,
    main_only: bool = False,
    workers: int | None = None,
    format: printing.FormatFlag = "text",
) -> None:
    """Rerun the simulation study of Meeden, Almquist and Geyer.

    For example:

      steelyard paper --main-only --samples 100

    Parameters
    ----------
    samples:
        How many samples to draw from each population. Default: 500, as in the paper.
    rng:
        The seed. Default: 1.
    main_only:
        Only the main comparison of the estimators.
    workers:
        The most processes to use. Default: the local cores.
    """
    printing.show(list(study(samples=samples, rng=rng, workers=workers, full=not main_only).items()), format)
