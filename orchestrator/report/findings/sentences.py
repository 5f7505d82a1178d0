"""This table has the words for each remark of an investigation, and for each reason of a search.

A field may end in one of the formats that `prose.py` defines, such as `{names:and}`.
"""

from orchestrator.investigate.remarks import Topic
from orchestrator.search.oracle import Doubt
from orchestrator.search.plan import Reason

REASONS = {
    Reason.BAD_END_PASSES: "{bad} passes.",
    Reason.ENDS_SWAPPED: "{bad} passes and {good} fails: the ends may be the wrong way round.",
    Reason.BAD_END_DIFFERS: "{bad} fails, but not in the expected way.",
    Reason.BAD_END_UNJUDGED: "{bad} could not be tested.",
    Reason.GOOD_END_FAILS: "{good} fails in the same way as {bad}.",
    Reason.NONE_PASSES: "No version that was tried passes.",
    Reason.DEPENDENCY: (
        "No version that was tried passes with today's dependencies, but {bad} passes with those "
        "of its own era: a dependency changed."
    ),
    Reason.ERROR: "A probe that the search needs ended in an error.",
    Reason.UNCONFIRMED: "The versions at the boundary could not be judged when they were run again.",
    Reason.NO_CULPRIT: "The failure comes and goes about as often on every version.",
    Reason.TOO_NOISY: "The failure comes and goes, and no version stood out within the limit on runs.",
    Reason.NONE_FAILS: "No version that could be tested fails.",
    Reason.NONE_MATCHES: "Some versions fail, but none in the expected way.",
    Reason.NONE_JUDGED: "No version could be tested.",
}

DOUBTS = {
    Doubt.SKIPPED: "{check} did not run: it was skipped, or expected to fail.",
    Doubt.ABSENT: "{check} did not run: it was not among the tests.",
    Doubt.HIDDEN: "{check} did not run: the tests stopped before it.",
    Doubt.MAYBE_SKIPPED: (
        "It skipped more tests than the failing run, perhaps {check}. Run the tests with -v to tell."
    ),
}

REMARKS = {
    # Progress
    Topic.BISECTING: "Bisecting {name} {first} to {last}: {count} candidates{on}.",
    Topic.BISECTING_BACK: "Bisecting {name} back from {last}{on}.",
    Topic.ON_PYTHON: ", on Python {python}",
    Topic.ON_CHOSEN_PYTHON: ", on Python {python}, which suits their wheels",
    Topic.USING_PYTHON: "Using Python {python}.",
    Topic.TRYING_ERAS: "Today's dependencies cannot settle it: trying those of each version's own era.",
    Topic.MAPPING: "Mapping {columns:#release} of {first} against {rows} of {second}.",
    Topic.GUESSED: "A guess from the source: {subject} changes in {value}. Trying there first.",
    Topic.SEEKING_FIX: "{name} {value} is bad. Looking for a fix in later versions.",
    Topic.DIFFERENCES: "The two environments have {count:#difference}.",
    Topic.SETTING_ASIDE: "Setting aside what fails at both ends: {checks:few}.",
    Topic.EXPLAINING: "Looking for what broke {check}.",
    Topic.LOOKING_BEHIND: "That failure kept other tests from running. Looking at those.",
    Topic.BISECTING_CULPRIT: "Bisecting {name} from {good} to {bad}.",
    Topic.BISECTING_COMMITS: "Bisecting {name} from {old:.10} to {new:.10}: {count:#commit} in a line.",
    Topic.BISECTING_NIGHTLIES: "Bisecting {count:#nightly build} of {name}.",
    Topic.PUTTING_MORE_BACK: "Putting a culprit back is not enough. Looking for what else is in the way.",
    Topic.TRYING_PROJECT: "Your files changed too, so they are tried first, on the lock that passed.",
    Topic.SEEKING_DEPENDENCY: "{name} {value} passes with the dependencies of its time. Which one changed?",
    Topic.TRYING_NEWEST: "No older version passes. Trying {name} {value}.",
    Topic.TRYING_OLDER_PYTHONS: "No version passes on this Python. Trying older ones.",
    Topic.EXPLAINING_BUILD: "Looking for what broke the build of {name}.",
    # Slips in how the case was given
    Topic.RECORDING_MODULES: "Running the pair once more, to see in which torch module the values part.",
    Topic.SHIFT_NOT_PLACED: (
        "{name} {ends:and} differ, but no one step between them was shown to. "
        "The change may be gradual, or the host too busy."
    ),
    Topic.MORE_SHIFTS: "The result changes more often than is listed. The search stops after {count} changes.",
    Topic.MAY_SHIFT_BETWEEN: (
        "{count:#version} between the ends did not run, and could hide a change that is undone again. "
        "--scan runs them all."
    ),
    Topic.NO_COMMIT_STANDS_OUT: "No one commit makes a difference that beats the noise.",
    Topic.ADD_DATA: "{name} is not in the probe's working folder. Add it: --data {quoted}",
    Topic.ADD_PROJECT: (
        "{name} is your own, and is not installed. Add `--with .`, or `--env PYTHONPATH=.` if it cannot be."
    ),
    Topic.ADD_PACKAGE: "If the case needs {name}, add its package with --with.",
    Topic.TRY_BLAME: (
        "If it used to work, a dependency has changed. To find it, run the same case with "
        "`firstbad blame --with {name}=={value} --good DATE`, where DATE is a day on which it worked."
    ),
    Topic.TRY_OLDER_PYTHON: (
        "This Python may be too new. An older one is a large download, so none was tried: add `--python {python}`."
    ),
    # Rebuilding an environment
    Topic.INSTALLED_AS_LISTED: "The {side} environment was installed just as listed, despite this: {conflict}",
    Topic.NOT_PINNED: "The {side} environment does not pin {names:few}: resolved as of {when}.",
    Topic.STANDS_IN: "{name} cannot be installed ({why}); {stand_in} stands in.",
    Topic.LEFT_OUT: "{name} cannot be installed ({why}); it is left out.",
    Topic.ON_NO_INDEX: "{version} is on no index",
    Topic.PYTHON_STANDS_IN: "Python {python} is not installed here; {stand_in} stands in.",
    Topic.SETUPTOOLS_ADDED: "{line} was added to the {side} environment, as the case needs it.",
    Topic.NOT_UNDERSTOOD: "Not understood in the {side} environment: {line}",
    Topic.MORE_NOT_UNDERSTOOD: "In the {side} environment, {count:#more line} could not be understood.",
    Topic.IN_SIDE: "In the {side} environment, {problem}",
    # The ends of a blame
    Topic.END_PASSES: "The {end} passes.",
    Topic.END_PASSES_ON: "The {end} passes, on Python {python}.",
    Topic.END_DIFFERS: "The {end} fails in another way: {seen:seen}",
    Topic.END_UNJUDGED: "The {end} could not be tested: {seen:seen}",
    Topic.SIDES_SWAPPED: "The good one fails: they may be the wrong way round.",
    Topic.BOTH_FAIL: (
        "The good environment fails in the same way today, so no package did it. "
        "Look at the data, the driver or a service."
    ),
    Topic.TRY_EARLIER_DATE: (
        "The versions of the good date fail in the same way. "
        "If the environment that worked was installed before that date, give an earlier one. "
        "Otherwise look at the data, the driver or a service."
    ),
    Topic.REBUILT_IN_PART: (
        "The good environment fails in the same way today, but it could be rebuilt only in part: see the notes. "
        "If they do not explain it, look at the data, the driver or a service."
    ),
    Topic.COPY_PASSES: "The bad environment itself fails, but our copy of it passes. {gaps:all}",
    Topic.COPY_DIFFERS: "The bad environment itself fails, but our copy of it does not ({seen:aside}). {gaps:all}",
    Topic.COPY_DOES_NOT_PASS: (
        "The good environment itself passes, but our copy of it does not ({seen:aside}). {gaps:all}"
    ),
    Topic.ALL_REBUILT: "Every package was rebuilt, so look for edited files, variables or system libraries.",
    Topic.NO_DIFFERENCE: "The same environment gave different results, so the failure is flaky.",
    # Mixing two locks
    Topic.SUSPECT_ALONE: "Other packages differ too, but moving {suspect} alone gives the failure.",
    Topic.SUSPECT_NEEDED: "Other packages differ too. The failure needs {suspect} to move.",
    Topic.SUSPECT_NEEDED_WITH: (
        "Other packages differ too. The failure needs {suspect} to move, together with {others:and}."
    ),
    Topic.SUSPECT_CLEARED: (
        "Crossing the two locks shows that moving {culprits:and} gives the failure without {suspect}."
    ),
    Topic.CROSSING_UNCLEAR: (
        "Other packages differ too, and crossing the two locks could not tell which is responsible."
    ),
    Topic.CROSSING_TIED: (
        "{names:names} move together here, and neither runs with the other's earlier version. "
        "The cause may be in any of them."
    ),
    Topic.ERROR: REASONS[Reason.ERROR],
    Topic.DIFFERENT_RESULTS: "The same environment gave different results, so the failure may be flaky.",
    Topic.FLAKY_WITHOUT_CULPRIT: "The failure is flaky, and no difference between the environments stood out.",
    Topic.NO_MIX_JUDGED: "The failure needs some of {names:names}, and no mix of them could be judged.",
    Topic.MAY_BE_CULPRITS: "{names:names} may be culprits too: no mix without them could be judged.",
    Topic.MOVE_TOGETHER: "{names:names} could only be moved together, so any of them may hold the cause.",
    Topic.NO_LONGER_REQUIRED: "{name} used to come with {owners:and}, and nothing requires it now.",
    Topic.NEWLY_REQUIRED: "{name} comes with {owners:and}.",
    Topic.NO_RELEASE: "No first bad release of {name} was found: {search:why}",
    Topic.RELEASE_RANGE: "{name} passes at {good} and fails at {bad}; {untested:and} could not be judged.",
    Topic.RELEASE_BUT_OTHER: "The failure appears with {name} {bad}, but {culprit} moves with it and is the cause.",
    Topic.RELEASE_BUT_UNCLEAR: "The failure appears with {name} {bad}, but others move with it.",
    # Ways out
    Topic.USE: "use {name:axis} {value}",
    Topic.REMOVE: "remove {name}",
    Topic.INSTALL: "install {what}",
    Topic.SET: "set {name}={value}",
    Topic.UNSET: "unset {name}",
    Topic.ANOTHER_PROBLEM: "The bad environment has another problem: it passes only with {names:names} put back too.",
    Topic.FORBIDDEN: "Your own {line} does not allow {name} {version}. Loosen it to take the way out.",
    Topic.NO_COMMON_WAY_OUT: "No version of {name} was found on which all of these tests pass.",
    Topic.NEEDS_ITS_ERA: (
        "{name} {value} passed with the dependencies of its time: "
        "install it with `uv pip install --exclude-newer {as_of:%Y-%m-%dT%H:%M:%SZ}`."
    ),
    Topic.MAY_BE_BACKPORTED: (
        "{way} allows {values:few}, which came out after {bad} and may have the same change as a backport. "
        "--scan runs every version."
    ),
    Topic.SERIES_NOT_RUN: "{way} also allows the {series:few} series, of which no release was run.",
    Topic.BUILD_WITH: "build {package} with {pin}",
    Topic.BUILDS_BUT_FAILS: "With {label} it builds, but the case then fails: {error}",
    Topic.AFTER_THE_BUILD: "Once it builds, the case does not pass. {reason}",
    Topic.HOW_TO_PIN_TOOLS: (
        "A build tool is pinned by a build constraint. Put {pins:and} in a file, and give that file to "
        "`uv pip install --build-constraints` or `pip install --build-constraint`."
    ),
    # Commits
    Topic.OTHER_CULPRIT_NO_COMMIT: "No commit was sought, as the culprit is {culprit}: bisect that instead.",
    Topic.NO_COMMIT_SOUGHT: "No commit was sought. {problem}",
    Topic.NO_COMMIT_FOUND: "No commit was found. {problem}",
    Topic.NO_COMMIT_NAMED: "No commit is named. {search:why}",
    Topic.DEPENDENCY_BETWEEN_COMMITS: (
        "No commit is named: a dependency that came out between two of them may be the cause."
    ),
    Topic.COMMIT_RANGE: "The change is in one of {count:#commit}, as {untested:few} could not be judged.",
    Topic.COMMIT_MOVES_DEPENDENCY: "That commit changes the dependencies, and the cause lies in {culprit}.",
    Topic.BRANCH_ALWAYS_SO: "The branch that {merge:.10} merges has behaved so ever since it forked, at {fork:.10}.",
    Topic.BRANCH_UNJUDGED: "The branch that {merge:.10} merges could not be judged, up to {tip:.10}.",
    Topic.PASSES_AT_FORK: "It already passes at {fork:.10}, where the two ends part. {detail}",
    Topic.FAILS_AT_FORK: "It already fails at {fork:.10}, where the two ends part. {detail}",
    Topic.BROKEN_ON_BRANCH: "What broke it is {which}, on the branch of {old:.10}.",
    Topic.FIXED_ON_BRANCH: "What fixed it is {which}, on the branch of {old:.10}.",
    Topic.TITLED_COMMIT: "{commit:.10} ({title})",
    Topic.SOME_COMMIT: "a commit",
    Topic.SEARCH_FAILED: "{search:why}",
    # torch's nightlies
    Topic.NO_NIGHTLY_TRIED: "No nightly was tried. {problem}",
    Topic.ONE_RELEASE_BRANCH: (
        "No nightly was tried. Nightlies come from the main branch, and both releases from one release branch."
    ),
    Topic.NIGHTLIES_GONE: "No nightly was tried. The PyTorch index keeps only recent ones: its oldest is {oldest}.",
    Topic.NIGHTLIES_DO_NOT_SETTLE: "The nightlies that the index still has do not settle it: {search:why}",
    Topic.NIGHTLIES_FAIL_OTHERWISE: "The nightlies fail for another reason.",
    Topic.AMONG_NIGHTLIES: "Among nightlies, the change comes after {before} and no later than {after}.",
    Topic.BUILDS_NAME_NO_COMMIT: "These builds of {name} do not say which commit they were made from.",
    Topic.COMPARE_COMMITS: "The changes: {repository}/compare/{old}...{new}",
    Topic.TRACE_WITH_REPO: (
        "Those two are commits of the nightly branch. With --repo, they are traced to the main branch."
    ),
    Topic.NOT_TRACED: "Those two are commits of the nightly branch. {problem}",
    # Revisions
    Topic.TREE_LOCKED: "The {side} side is your work tree, with the packages of {files:and}.",
    Topic.TREE_UNLOCKED: "The {side} side is your work tree, with today's packages.",
    Topic.REVISION_LOCKED: "The {side} side is {commit:.10}, with the packages of its {files:and}.",
    Topic.REVISION_DATED: (
        "The {side} side is {commit:.10}. It has no lock, so it gets the packages of {day:%Y-%m-%d}."
    ),
    Topic.LOCK_WAS_STALE: "That lock did not fit its project, so it is followed as far as it can be. {conflict}",
    Topic.CROSSING_CODE: "Crossing each side's code with the other's packages.",
    Topic.FOR_CHECKS: " ({checks:few})",
    Topic.CODE_DID_IT: "The code did it{about}: the new code fails with the old packages too.",
    Topic.PACKAGES_DID_IT: "The packages did it{about}: the new code passes with the old ones.",
    Topic.PACKAGES_BREAK_OLD_CODE: "The packages did it{about}: the old code fails with the new ones too.",
    Topic.OLD_CODE_PASSES: "The code did it{about}: the old code passes with the new packages.",
    Topic.BOTH_DID_IT: "It takes both the new code and the new packages{about}: either alone passes.",
    Topic.EITHER_DID_IT: "The new code and the new packages each break it on their own{about}.",
    Topic.NOT_CROSSED: (
        "Neither side's code could be judged with the other's packages{about}, so each commit has its own."
    ),
    Topic.HISTORY_SHALLOW: (
        "No commit was sought, as this clone lacks the history from {good:.10} to {tip:.10}. {cure}"
    ),
    Topic.NOT_AN_ANCESTOR: "No commit was sought, as {tip:.10} does not come after {good:.10}.",
    Topic.NEVER_PASSED: "It was not seen to pass at any revision.",
    Topic.NEW_TEST: "{check} is new since {good:.10}, and fails at every commit that was seen to have it.",
    Topic.ANOTHER_COMMIT: "Another failure comes from {commit:.10} ({title}).",
    Topic.WAY_OUT_LEAVES_CODE: "The way out mends what the packages broke, and not what the code did.",
    # Upgrades and bounds
    Topic.TRYING_NEWER: "Trying {releases:and}, as a later release may work again.",
    Topic.SEEKING_BOUNDS: "Looking for the oldest and the newest {name} that pass.",
    Topic.SEEKING_START: "The newest versions fail. Looking for a set that passes, to start from.",
    Topic.NEWEST_FAIL: "The newest versions fail together, so the search started from an older set. {error}",
    Topic.NOT_BOUNDED: "These are not installed from an index on Python {python}, and were not tested: {lines:few}.",
    Topic.RUNNING_LOWEST: "Running all the lowest versions together.",
    # The user's own project
    Topic.PROJECT_DIFFERS: "On the lock that passed, today's project has another result: {seen:seen}",
    Topic.PROJECT_DID_IT: "Today's project fails in the same way on the lock that passed, so no new release did it.",
    Topic.PROJECT_OR_HOST: "Your project or the host did it: both changed, and no package is needed.",
    Topic.EARLIER_PROJECT_FAILS: (
        "The project and the lock that passed fail today too, so neither did it. "
        "Look at the data, the host or a service."
    ),
    Topic.EARLIER_PROJECT_NOT_RUN: (
        "The earlier project could not be run again, so a change in data or a service is not ruled out."
    ),
}
