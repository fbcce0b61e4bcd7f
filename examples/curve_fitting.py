"""What ML and MAP cost on a degree-9 polynomial through ten points. Saves curve_fitting.png."""

from pathlib import Path

import bothways as bw

problem = bw.load(Path(__file__).parents[1] / "models" / "curve_fitting.toml")
print(bw.shortcuts(problem), end="\n\n")

report = bw.check(problem, seed=1)
print(report)
report.require_agreement()
report.plot().savefig("curve_fitting.png", dpi=80)
