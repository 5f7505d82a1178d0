# Legacy style: the np.bool alias, then an empty selection used as a condition.
# Reported at https://github.com/PrincetonUniversity/PsyNeuLink/issues/3215
import numpy as np

keep = np.zeros(3, dtype=np.bool)
picked = np.arange(3)[keep]
assert not picked
