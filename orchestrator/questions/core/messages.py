"""Every note that a question can give. A message's name, in lower case, is its code in JSON.

A field may end in one of the formats of `_Prose`, such as `{names:and}`.
"""

from enum import Enum, unique
from string import Formatter
from typing import Any

from orchestrator.model.cell import VARIABLE
from orchestrator.model.events import Note
from orchestrator.model.observation import Observation, Symptom
from orchestrator.model.oracle import Doubt, judge, unproven_checks
from orchestrator.model.phrases import abbreviated, axis_title, counted, first_few, listed
from orchestrator.model.signature import of_tests

_STEPS = (
    "BISECTING",
    "MAPPING",
    "GUESSED",
    "SEEKING",
    "TRYING",
    "EXPLAINING",
    "LOOKING",
    "PUTTING",
    "CROSSING_CODE",
)
"""How the names of the messages begin that announce a step."""


@unique
class Message(Enum):
    """A template. Calling it with its fields gives a note."""

    def __call__(self, **fields: object) -> Note:
        return Note(_Prose().format(self.value, **fields), self.code, self.name.startswith(_STEPS))

    @property
    def code(self) -> str:
        return self.name.lower()

    # Why a bisection has no answer. These have the names of `search.plan.Reason`.
    BAD_END_PASSES = "{bad} passes."
    ENDS_SWAPPED = "{bad} passes and {good} fails: the ends may be the wrong way round."
    BAD_END_DIFFERS = "{bad} fails, but not in the expected way."
    BAD_END_UNJUDGED = "{bad} could not be tested."
    GOOD_END_FAILS = "{good} fails in the same way as {bad}."
    NONE_PASSES = "No version that was tried passes."
    DEPENDENCY = (
        "No version that was tried passes with today's dependencies, but {bad} passes with those "
        "of its own era: a dependency changed."
    )
    UNCONFIRMED = "The versions at the boundary did not behave as before when they were run again."
    NO_CULPRIT = "The failure comes and goes about as often on every version."
    TOO_NOISY = "The failure comes and goes, and no version stood out within the limit on runs."
    NONE_FAILS = "No version that could be tested fails."
    NONE_MATCHES = "Some versions fail, but none in the expected way."
    NONE_JUDGED = "No version could be tested."
    WITH_OBSTACLE = "{reason} In the way: {obstacle}"
    FAILS_ONLY_WITH = "{end} passes in a clean environment, but fails with {conditions:and}."
    # Why another search has none
    FLAKY = "The same environment gave different results, so the failure is flaky. --flaky searches for its cause."
    NOT_AS_EXPECTED = "The bad environment fails, but not in the expected way."
    OUT_OF_TIME = "Time ran out before anything was proved."
    NOT_REACHED = "The search was stopped before it had an answer for this."
    # About a bisection
    ERAS_USED = (
        "Today's dependencies could not settle it{obstacle}, so each version ran with those of its own era."
    )
    FAILS_OTHERWISE_TODAY = (
        "With today's dependencies, {value} fails in another way: {error}. "
        "If that is your failure, `firstbad blame` with a date finds the dependency."
    )
    TRY_SCAN = "A version between the ends may still fail: --scan runs them all."
    FIX_MAY_BE_IN = "The fix may be in {values}, which could not be judged."
    FIX_CONFIDENCE = "The fix is named with a confidence of {confidence:.1%}."
    NO_FIX = "No fix was found: {value} still fails."
    FIX_NOT_SOUGHT = "Later versions were not tried for a fix: --fix does that."
    MAY_BE_REWORDED = (
        "The failure of {value} may be the same one in other words. To count both, add: --expect {expect}"
    )
    GIVE_GOOD_END = "Going back stops after {count} versions. If you know one that worked, give it as --good."
    IN_THE_BUILD = "The failure is in the build of {name}."
    USE_CONDITIONS = "To bisect under those conditions, add: {flags}"
    VARIANT_PASSES = "With {conditions:and}, it passes."
    VARIANT_UNJUDGED = "With {conditions:and}, it could not be judged ({summary})."
    TRY_COMPARE = "Both ends pass, but they print different things. To find where, add: --compare output"
    # About any search
    STARTING_AGAIN = "Later runs cast doubt on a culprit, so it is taken back and checked again."
    STORE_CONTRADICTED = (
        "A new run contradicts a stored one, so the search starts over without the stored results."
    )
    STARTING_OVER = "The results changed while the search ran, so it starts over."
    WORLD_CHANGED = (
        "The world changed during the search, so no version is to blame. "
        "What had passed did not in the last {count} runs: {seen:aside}. "
        "Look at the data, the host or a service, and run this again."
    )
    COMPILER_BISECTOR = (
        "The failure is in torch's compiler. PyTorch's own bisector finds the backend and the pass: "
        "`firstbad shell {probe} -- python -m torch._inductor.compiler_bisector run {command}`"
    )
    COMPILER_BISECTOR_BY_HAND = (
        "The failure is in torch's compiler. PyTorch's own bisector finds the backend and the pass. "
        "In `firstbad shell {probe}`, run `python -m torch._inductor.compiler_bisector start`. "
        "After each run of `{command}`, tell it `good` or `bad` in place of `start`."
    )
    TEST_LEFT_OUT = "{check} was left out, and may be a regression too. {why}"
    UNDATED = (
        "The index gives no upload times for {names}, so the date could not be applied there, "
        "and the newest releases that fit were used."
    )
    SAME_MODULE = "{overlap} Elsewhere, whichever of the two is installed last wins."
    PRINTS_ERROR = (
        "The {side} passes, but prints a traceback: {error}. "
        "To count that as a failure, add: --fail-on-text {pattern}"
    )
    PRINTED_ERROR_SOUGHT = (
        "The bad end exits with 0, but prints a traceback: {error}. "
        "That is taken for the failure, as with --fail-on-text {pattern}"
    )
    OTHER_HOST = "It passed on {passed}, and fails on {failed}."
    ALSO_AVOIDS = "The way out also avoids {releases:and}, which fails: {error}"
    WAY_OUT_LEAVES_TESTS = "The way out is not about {checks}, for which there is no answer."
    NO_WAY_OUT = "No change to the bad environment was found that passes."
    # A comparison with no answer
    SAME_AT_BOTH_ENDS = "There is no difference between the ends."
    NO_STEP_STANDS_OUT = "The ends differ, but no one step between them beats the noise."
    NOTHING_TO_COMPARE = (
        "{end} fails, so it has nothing to compare. Without --compare, that failure is searched for."
    )
    NOT_COMPARED = "{end} could not be tested. {reason}"
    # Maps of two packages
    PAIR_IS_FLAKY = (
        "{pair} came out in two ways, so the case is flaky. --flaky repeats each pair until it is clear."
    )
    NO_PAIR_TESTED = "no pair could be tested: {why}"
    EVERY_PAIR_FAILS = "the same tests fail with every pair that was run"
    EVERY_PAIR_FLAKES = "the failure comes and goes about as often with every pair"
    NO_PAIR_FAILS = "no pair that was run fails"
    NO_PAIR_AS_EXPECTED = "no pair that was run fails as --expect says"
    NO_PAIR_PASSES = "no pair that was run passes"
    PAIR_UNTESTED = "{pair} could not be tested: {why}"
    PAIR_SKIPS = "{pair} proves nothing. {seen:seen}"
    FLAKE_EVERYWHERE = "This comes and goes about as often with every pair, and is not in the map: {error}"
    # Progress
    BISECTING = "Bisecting {name} {first} to {last}: {count} candidates{on}."
    BISECTING_BACK = "Bisecting {name} back from {last}{on}."
    ON_PYTHON = ", on Python {python}"
    ON_CHOSEN_PYTHON = ", on Python {python}, which suits their wheels"
    USING_PYTHON = "Using Python {python}."
    TRYING_ERAS = "Today's dependencies cannot settle it: trying those of each version's own era."
    MAPPING = "Mapping {columns:#release} of {first} against {rows} of {second}."
    GUESSED = "A guess from the source: {subject} changes in {value}. Trying there first."
    SEEKING_FIX = "{name} {value} is bad. Looking for a fix in later versions."
    DIFFERENCES = "The two environments have {count:#difference}."
    SETTING_ASIDE = "Setting aside what fails at both ends: {checks:few}."
    EXPLAINING = "Looking for what broke {check}."
    LOOKING_BEHIND = "That failure kept other tests from running. Looking at those."
    BISECTING_CULPRIT = "Bisecting {name} from {good} to {bad}."
    FAILED_ON_BOTH_SIDES = "Left out, as they failed on both sides before: {tests}."
    STALE_BUILD = (
        "A build from scratch behaves otherwise than the incremental one, which kept something of another commit. "
        "Searching again with builds from scratch."
    )
    BISECTING_COMMITS = "Bisecting {name} from {old:.10} to {new:.10}: {count:#commit} in a line."
    BISECTING_NIGHTLIES = "Bisecting {count:#nightly build} of {name}."
    PUTTING_MORE_BACK = "Putting a culprit back is not enough. Looking for what else is in the way."
    SEEKING_SKIPS = "Nothing fails, but tests that passed no longer run. Looking for what to put back."
    TRYING_PROJECT = "Your files changed too, so they are tried first, on the lock that passed."
    SEEKING_DEPENDENCY = "{name} {value} passes with the dependencies of its time. Which one changed?"
    TRYING_NEWEST = "No older version passes. Trying {name} {value}."
    TRYING_OLDER_PYTHONS = "No version passes on this Python. Trying older ones."
    SEEKING_FLOOR = "{name} passes with a newer {companion}. Looking for the oldest that will do."
    EXPLAINING_BUILD = "Looking for what broke the build of {name}."
    # Comparing a quantity
    RECORDING_MODULES = "Running the pair again, to see in which torch module the values part."
    SHIFT_NOT_PLACED = (
        "{name} {ends:and} differ, but no one step between them was shown to. "
        "The change may be gradual, or the host too busy."
    )
    MORE_SHIFTS = "The result changes more often than is listed. The search stops after {count} changes."
    MAY_SHIFT_BETWEEN = (
        "{count:#version} between the ends did not run, and could hide a change that is undone again. "
        "--scan runs them all."
    )
    NO_COMMIT_STANDS_OUT = "No one commit makes a difference that beats the noise."
    # Slips in how the case was given
    ADD_DATA = "{name} is not in the probe's working folder. Add it: --data {quoted}"
    ADD_PROJECT = (
        "{name} is your own, and is not installed. Add `--with .`, or `--env PYTHONPATH=.` if it cannot be."
    )
    ADD_PACKAGE = "If the case needs {name}, add its package with --with."
    ADD_PLUGIN = "If {name} comes from a plugin of pytest, add its package with --with."
    TRY_BLAME = (
        "If it used to work, a dependency has changed. To find it, run the same case with "
        "`firstbad blame --with {name}=={value} --good DATE`, where DATE is a day on which it worked."
    )
    TRY_OLDER_PYTHON = (
        "This Python may be too new. An older one is a large download, so none was tried: "
        "add `--python {python}`."
    )
    # Rebuilding an environment
    INSTALLED_AS_LISTED = "The {side} environment was installed just as listed, despite this: {conflict}"
    NOT_PINNED = "The {side} environment does not pin {names:few}: resolved as of {when}."
    STANDS_IN = "{name} cannot be installed ({why}); {stand_in} stands in."
    LEFT_OUT = "{name} cannot be installed ({why}); it is left out."
    ON_NO_INDEX = "{version} is on no index"
    PYTHON_STANDS_IN = "Python {python} is not installed here; {stand_in} stands in."
    EARLIER_DATE = (
        "It also fails with the versions of the good date, so the good side has those of {day:%Y-%m-%d}."
    )
    YANKED_SINCE = "The bad side has {releases:and}: the newest on its day, and yanked since."
    MAY_BE_YANKED = (
        "{name} {version} came out on {day:%Y-%m-%d} and has been yanked, so today's packages lack it. "
        "If the failure is from before that, add: --bad {after:%Y-%m-%d}"
    )
    IS_YANKED = "{name} {version} has been yanked from the index."
    PASSES_ON_LATER = "It passes on Python {python} too."
    LIST_ADDED = "The tests lack {names:few}, so they get {titles:and}."
    LIST_TRIED = "No test passes, so they also get {title}."
    PINS_LIFTED = "Nothing breaks while {title} holds back {names:few}, so the tests go without those pins."
    PLUGIN_FAILS = "The tests go without {names:and}, as pytest does not start otherwise."
    GOING_WITHOUT = "The tests go without {part}, which cannot be installed: {why}"
    LATER_PYTHON = (
        "It breaks only on a newer Python. So the good side is the bad date on Python {good}, "
        "and the bad side is that date on {bad}."
    )
    TRY_WITHOUT_PYTHON = "If it may take a newer Python to break it, leave the Python open."
    SETUPTOOLS_ADDED = "{line} was added to the {side} environment, as the case needs it."
    NOT_UNDERSTOOD = "Not understood in the {side} environment: {line}"
    MORE_NOT_UNDERSTOOD = "In the {side} environment, {count:#more line} could not be understood."
    IN_SIDE = "In the {side} environment, {problem}"
    # The ends of a blame
    END_PASSES = "The {end} passes."
    END_PASSES_ON = "The {end} passes, on Python {python}."
    END_DIFFERS = "The {end} fails in another way: {seen:seen}"
    END_UNJUDGED = "The {end} could not be tested: {seen:seen}"
    SIDES_SWAPPED = "The good one fails: they may be the wrong way round."
    GOOD_SIDE_LACKS = "The good environment is not complete, so it says nothing: {seen:seen}"
    BOTH_FAIL = (
        "The good environment fails in the same way today, so no package did it. "
        "Look at the data, the driver or a service."
    )
    TRY_EARLIER_DATE = (
        "The versions of the good date fail in the same way. "
        "If the environment that worked was installed before that date, give an earlier one. "
        "Otherwise look at the data, the driver or a service."
    )
    REBUILT_IN_PART = (
        "The good environment fails in the same way today, but it could be rebuilt only in part: see the notes. "
        "If they do not explain it, look at the data, the driver or a service."
    )
    COPY_PASSES = "The bad environment itself fails, but our copy of it passes. {gaps:all}"
    COPY_DIFFERS = "The bad environment itself fails, but our copy of it does not ({seen:aside}). {gaps:all}"
    COPY_DOES_NOT_PASS = (
        "The good environment itself passes, but our copy of it does not ({seen:aside}). {gaps:all}"
    )
    ALL_REBUILT = "Every package was rebuilt, so look for edited files, variables or system libraries."
    NO_DIFFERENCE = "The same environment gave different results, so the failure is flaky."
    # A bug report
    NO_ERROR_REPORTED = (
        "The report shows no error, so the script's own failure was taken for the one that it means."
    )
    BAD_BY_DATE = "Packages whose version the report does not state are those of {day:%Y-%m-%d}."
    GOOD_BY_DATE = "The report names no version that passes, so the good side is that of {day:%Y-%m-%d}."
    NOTHING_EARLIER_PASSES = (
        "The reported error was reproduced, but no earlier versions that were tried pass."
    )
    OLDEST_TRIED = "The last to be tried were {versions:and}: {seen:seen}"
    NEWEST_PASSES = "It is fixed in the newest releases that install together: it passes with {versions:and}."
    NEWEST_FAILS = (
        "It is not fixed in the newest releases that install together: it fails with {versions:and}."
    )
    NEWEST_UNJUDGED = (
        "Whether it is fixed could not be told with the newest releases, {versions:and}: {seen:seen}"
    )
    # Mixing two locks
    SUSPECT_ALONE = "Other packages differ too, but moving {suspect} alone gives the failure."
    SUSPECT_NEEDED = "Other packages differ too. The failure needs {suspect} to move."
    SUSPECT_NEEDED_WITH = (
        "Other packages differ too. The failure needs {suspect} to move, together with {others:and}."
    )
    SUSPECT_CLEARED = (
        "Crossing the two locks shows that moving {culprits:and} gives the failure without {suspect}."
    )
    CROSSING_UNCLEAR = (
        "Other packages differ too, and crossing the two locks could not tell which is responsible."
    )
    CROSSING_TIED = (
        "{names:names} move together here, and neither runs with the other's earlier version. "
        "The cause may be in any of them."
    )
    ERROR = "A probe that the search needs ended in an error."
    DIFFERENT_RESULTS = "The same environment gave different results, so the failure may be flaky."
    FLAKY_WITHOUT_CULPRIT = "The failure is flaky, and no difference between the environments stood out."
    NO_MIX_JUDGED = "The failure needs some of {names:names}, and no mix of them could be judged."
    MAY_BE_CULPRITS = "{names:names} may be culprits too: no mix without them could be judged."
    MOVE_TOGETHER = "{names:names} could only be moved together, so any of them may hold the cause."
    NO_LONGER_REQUIRED = "{name} used to come with {owners:and}, and nothing requires it now."
    DROPPED = (
        "{name} {version} no longer requires {dropped}, which is still needed. Add that to your requirements."
    )
    HELD_DOWN = "{name} went back, as {name} {version} requires {needs:and}."
    NEWLY_REQUIRED = "{name} comes with {owners:and}."
    NO_RELEASE = "No first bad release of {name} was found: {why}"
    RELEASE_RANGE = "{name} passes at {good} and fails at {bad}; {untested:and} could not be judged."
    FAILS_OTHERWISE = "{name} {value} already fails, in another way: {error}."
    RELEASE_BUT_OTHER = "The failure appears with {name} {bad}, but {culprit} moves with it and is the cause."
    RELEASE_BUT_UNCLEAR = "The failure appears with {name} {bad}, but others move with it."
    # Ways out
    USE = "use {name:axis} {value}"
    REMOVE = "remove {name}"
    INSTALL = "install {what}"
    SET = "set {name}={value}"
    UNSET = "unset {name}"
    ANOTHER_PROBLEM = "It passes only with {names:names} put back too.{why}"
    FAILS_ONCE_BACK = " With only the culprits back, {releases:and} fails: {error}"
    NEEDS_NEWER = (
        "{name} {version} needs a newer {companion} than it declares: "
        "it fails with {companion} {has}, and passes with {floor}."
    )
    MAY_NEED_NEWER = (
        "{name} {version} may need a newer {companion} than {has}. That is a large download or a build, so it was "
        "not tried: `firstbad bisect -p {companion} --good {newer} --bad {has} --with {name}=={version}` does."
    )
    FORBIDDEN = "Your own {line} does not allow {name} {version}. Loosen it to take the way out."
    NO_COMMON_WAY_OUT = "No version of {name} was found on which all of these tests pass."
    NEEDS_ITS_ERA = (
        "{name} {value} passed with the dependencies of its time: "
        "install it with `uv pip install --exclude-newer {as_of:%Y-%m-%dT%H:%M:%SZ}`."
    )
    MAY_BE_BACKPORTED = (
        "{way} allows {values:few}, which came out after {bad} and may have the same change as a backport. "
        "--scan runs every version."
    )
    SERIES_NOT_RUN = "{way} also allows the {series:few} series, of which no release was run."
    BUILD_WITH = "build {package} with {pin}"
    PUSHES_BACK = "{name} {version} pushes {package} back from {before} to {after}, which does not build."
    BUILDS_BUT_FAILS = "With {label} it builds, but the case then fails: {error}"
    TOOLS_DID_IT = (
        "{name} {value} passes when its sources are built with the tools of {day}. "
        "`firstbad blame --good {day}` names the tool."
    )
    AFTER_THE_BUILD = "Once it builds, the case does not pass. {reason}"
    HOW_TO_PIN_TOOLS = (
        "A build tool is pinned by a build constraint. Put {pins:and} in a file, and give that file to "
        "`uv pip install --build-constraints` or `pip install --build-constraint`."
    )
    # Commits
    OTHER_CULPRIT_NO_COMMIT = "No commit was sought, as the culprit is {culprit}: bisect that instead."
    NO_COMMIT_SOUGHT = "No commit was sought. {problem}"
    NO_COMMIT_FOUND = "No commit was found. {problem}"
    NO_COMMIT_NAMED = "No commit is named. {why}"
    DEPENDENCY_BETWEEN_COMMITS = (
        "No commit is named: a dependency that came out between two of them may be the cause."
    )
    COMMIT_RANGE = "The change is in one of {count:#commit}, as {untested:few} could not be judged."
    COMMIT_MOVES_DEPENDENCY = "That commit changes the dependencies, and the cause lies in {culprit}."
    BRANCH_ALWAYS_SO = (
        "The branch that {merge:.10} merges has behaved so ever since it forked, at {fork:.10}."
    )
    BRANCH_UNJUDGED = "The branch that {merge:.10} merges could not be judged, up to {tip:.10}."
    PASSES_AT_FORK = "It already passes at {fork:.10}, where the two ends part. {detail}"
    FAILS_AT_FORK = "It already fails at {fork:.10}, where the two ends part. {detail}"
    BROKEN_ON_BRANCH = "What broke it is {which}, on the branch of {old:.10}."
    FIXED_ON_BRANCH = "What fixed it is {which}, on the branch of {old:.10}."
    TITLED_COMMIT = "{commit:.10} ({title})"
    SOME_COMMIT = "a commit"
    # torch's nightlies
    NO_NIGHTLY_TRIED = "No nightly was tried. {problem}"
    ONE_RELEASE_BRANCH = (
        "No nightly was tried. "
        "Nightlies come from the main branch, and both releases from one release branch."
    )
    NIGHTLIES_GONE = "No nightly was tried. The PyTorch index keeps only recent ones: its oldest is {oldest}."
    NIGHTLIES_DO_NOT_SETTLE = "The nightlies that the index still has do not settle it: {why}"
    NIGHTLIES_FAIL_OTHERWISE = "The nightlies fail for another reason."
    AMONG_NIGHTLIES = "Among nightlies, the change comes after {before} and no later than {after}."
    BUILDS_NAME_NO_COMMIT = "These builds of {name} do not say which commit they were made from."
    COMPARE_COMMITS = "The changes: {repository}/compare/{old}...{new}"
    TRACE_WITH_REPO = (
        "Those two are commits of the nightly branch. With --repo, they are traced to the main branch."
    )
    NOT_TRACED = "Those two are commits of the nightly branch. {problem}"
    # Revisions
    TREE_LOCKED = "The {side} side is your work tree, with the packages of {files:and}."
    TREE_UNLOCKED = "The {side} side is your work tree, with today's packages."
    REVISION_LOCKED = "The {side} side is {commit:.10}, with the packages of its {files:and}."
    REVISION_DATED = (
        "The {side} side is {commit:.10}. It has no lock, so it gets the packages of {day:%Y-%m-%d}."
    )
    LOCK_WAS_STALE = "That lock did not fit its project, so it is followed as far as it can be. {conflict}"
    CROSSING_CODE = "Crossing each side's code with the other's packages."
    FOR_CHECKS = " ({checks:few})"
    CODE_DID_IT = "The code did it{about}: the new code fails with the old packages too."
    PACKAGES_DID_IT = "The packages did it{about}: the new code passes with the old ones."
    PACKAGES_BREAK_OLD_CODE = "The packages did it{about}: the old code fails with the new ones too."
    OLD_CODE_PASSES = "The code did it{about}: the old code passes with the new packages."
    BOTH_DID_IT = "It takes both the new code and the new packages{about}: either alone passes."
    EITHER_DID_IT = "The new code and the new packages each break it on their own{about}."
    NOT_CROSSED = (
        "Neither side's code could be judged with the other's packages{about}, so each commit has its own."
    )
    HISTORY_SHALLOW = (
        "No commit was sought, as this clone lacks the history from {good:.10} to {tip:.10}. {cure}"
    )
    NOT_AN_ANCESTOR = "No commit was sought, as {tip:.10} does not come after {good:.10}."
    NEVER_PASSED = "It was not seen to pass at any revision."
    NEW_TEST = "{check} is new since {good:.10}, and fails at every commit that was seen to have it."
    ANOTHER_COMMIT = "Another failure comes from {commit:.10} ({title})."
    WAY_OUT_LEAVES_CODE = "The way out mends what the packages broke, and not what the code did."
    # Upgrades and bounds
    TRYING_NEWER = "Trying {releases:and}, as a later release may work again."
    SEEKING_BOUNDS = "Looking for the oldest and the newest {name} that pass."
    SEEKING_START = "The newest versions fail. Looking for a set that passes, to start from."
    NEWEST_FAIL = "The newest versions fail together, so the search started from an older set. {error}"
    NOT_BOUNDED = (
        "These are not installed from an index on Python {python}, and were not tested: {lines:few}."
    )
    RUNNING_LOWEST = "Running all the lowest versions together."
    LOWEST_PASS = "The lowest versions pass together{on}: {together}."
    LOWEST_NOT_RUN = "The lowest versions could not be run together ({together}): {why}"
    LOWEST_NEED_MORE = "The lowest versions pass alone, but together ({together}) they need {pins}: {error}"
    LOWEST_FAIL = (
        "The lowest versions pass alone and fail together ({together}), and no cure was found: {error}"
    )
    LOWEST_CONFLICT = "{releases:and} cannot be installed with the other lowest versions."
    RELEASES_SKIP = "{name} {versions:few} proved nothing. {seen:seen}"
    USUAL_PYTHON = "Where no other is named, the Python was {python}."
    BOUNDS_NOT_REACHED = "The search was stopped before it came to {names:few}."
    NOT_INSTALLED = (
        "This command does not install {names}, which stay as they were. --group and --extra take in more."
    )
    ADDED_TO_LOCK = "uv also had to add {names:few}, for other groups or platforms."
    A_TEST_IS_FLAKY = "The same environment both passed and failed, so a test is flaky."
    # The user's own project
    PROJECT_DIFFERS = "On the lock that passed, today's project has another result: {seen:seen}"
    PROJECT_DID_IT = (
        "Today's project fails in the same way on the lock that passed, so no new release did it."
    )
    PROJECT_OR_HOST = "Your project or the host did it: both changed, and no package is needed."
    EARLIER_PROJECT_FAILS = (
        "The project and the lock that passed fail today too, so neither did it. "
        "Look at the data, the host or a service."
    )
    EARLIER_PROJECT_NOT_RUN = (
        "Your project did it, or else a change in data or a service: no package is needed, "
        "and the earlier project could not be run again to tell."
    )


_DOUBTS = {
    Doubt.SKIPPED: "{check} did not run: it was skipped, or expected to fail.",
    Doubt.ABSENT: "{check} did not run: it was not among the tests.",
    Doubt.HIDDEN: "{check} did not run: the tests stopped before it.",
    Doubt.MAYBE_SKIPPED: (
        "It skipped more tests than the failing run, perhaps {check}. Run the tests with -v to tell."
    ),
}


_LOST = "These passed before, and were skipped or not collected: {}."
_MORE_SKIPS = "It skipped more tests than before. Run the tests with -v to tell which."


def in_the_way(symptom: Symptom, seen: Observation) -> str:
    """Say what a run showed in place of a pass, starting with its outcome if that is not a failure."""
    text = shown(symptom, seen)
    if judge(symptom, seen).error or seen.signature:
        return text
    return f"{'skip' if seen.outcome.measured else seen.outcome}: {text}"


def shown(symptom: Symptom, seen: Observation) -> str:
    """Say what a run showed of a symptom's check."""
    judgement = judge(symptom, seen)
    if judgement.error:
        own = symptom.check and judgement.doubt is not Doubt.HIDDEN
        return (of_tests({symptom.check: judgement.error}) if own else judgement.error).quote
    if symptom.baseline and judgement.doubt in _DOUBTS:
        lost = unproven_checks(symptom.baseline, seen)
        return _LOST.format(first_few(lost, 3)) if lost else _MORE_SKIPS
    if judgement.doubt in _DOUBTS:
        return _DOUBTS[judgement.doubt].format(check=symptom.check)
    return seen.signature.quote if seen.signature else seen.reason


class _Prose(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        match format_spec:
            case "and":
                return abbreviated(listed(value))
            case "few":
                return abbreviated(first_few(value))
            case "names":
                return listed(sorted(name.removeprefix(VARIABLE) for name in value))
            case "all":
                return " ".join(map(str, value))
            case "axis":
                return axis_title(value) if value == "python" else str(value)
            case "seen":
                return shown(*value)
            case "aside":
                return shown(*value).rstrip(".")
        if format_spec.startswith("#"):
            return counted(value, format_spec[1:])
        return "" if value is None else format(value, format_spec)
