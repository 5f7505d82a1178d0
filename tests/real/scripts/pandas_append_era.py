# Stack two frames with the old method.
# Reported at https://github.com/scverse/pertpy/issues/290
import pandas as pd

row = pd.DataFrame({"loss": [0.5]})
assert len(row.append(row)) == 2
