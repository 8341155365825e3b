"""Ways to make the views withheld from the real GE bed, and the time that synthesis takes.

python -m benchmarks.views [FOLDER_OF_THE_PAPERS_U5 [OTHER_WEIGHTS]]
"""

import json
import resource
import runpy
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

from photopeak.core.arrays import blur
from photopeak.core.operators.field import Field
from photopeak.core.operators.lines import LineProjector
from photopeak.core.operators.osem import osem
from photopeak.models import synthesize_views
from tests.support.data import shared


def reprojected(kept):
    """Sixteen iterations of MLEM with no corrections, seen from between the views and scaled to its neighbours."""
    projector = LineProjector(Field.disc(kept.shape[2]), np.arange(2 * len(kept)) * np.pi / len(kept))
    sinograms, measured = np.repeat(kept, 2, axis=0).transpose(0, 2, 1)[:, None], np.arange(0, 2 * len(kept), 2)
    image = osem(projector, sinograms, [measured], 16)
    views = projector.forward(image, np.arange(len(sinograms)))[:, 0].transpose(0, 2, 1)
    gain = (blur(kept, 3, 3) + 0.05) / (blur(views[::2], 3, 3) + 0.05)
    return blur(views[1::2], 0.8, 0.8) * (gain + np.roll(gain, -1, axis=0)) / 2


if __name__ == "__main__":
    scorer = runpy.run_path(str(shared("tools/score_views.py")))
    counts, pixel_mm = scorer["read"](next(shared("data/spect-ge670-lu177/nm").iterdir()), 2)

    def network(kept, **options):
        return synthesize_views(kept, 2, pixel_mm, **options)[1::2]

    for step in (2, 4):
        synthesize_views(counts[::step], 2, pixel_mm)
        began = time.perf_counter()
        synthesize_views(counts[:: step // 2], step, pixel_mm)
        seconds, peak_mb = time.perf_counter() - began, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
        print(json.dumps({"views": f"{120 // step} to 120", "seconds": round(seconds, 2), "peak_mb": peak_mb}))

    ways = {"linear": lambda kept: (kept + np.roll(kept, -1, axis=0)) / 2, "reprojection": reprojected, "ours": network}
    if sys.argv[2:]:
        ways["other weights"] = partial(network, weights_path=Path(sys.argv[2]))
    for step in (2, 4):
        # The paper has no set-up for 15 views.
        paper = (
            {"paper": partial(network, model="paper", weights_path=Path(sys.argv[1]))}
            if sys.argv[1:] and step == 2
            else {}
        )
        errors = {name: scorer["error"](counts, step, way)[0] for name, way in (ways | paper).items()}
        errors["blurred linear"] = scorer["baseline"](counts, step)
        print(json.dumps({"views": 60 // step} | {name: round(error, 2) for name, error in errors.items()}))
