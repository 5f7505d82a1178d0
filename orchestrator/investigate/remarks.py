"""A remark is something that the user should be told, as a value. `report` chooses the words for it."""

from enum import Enum, auto


class Topic(Enum):
    # Progress
    BISECTING = auto()
    BISECTING_BACK = auto()
    ON_PYTHON = auto()
    ON_CHOSEN_PYTHON = auto()
    USING_PYTHON = auto()
    TRYING_ERAS = auto()
    MAPPING = auto()
    GUESSED = auto()
    SEEKING_FIX = auto()
    DIFFERENCES = auto()
    SETTING_ASIDE = auto()
    EXPLAINING = auto()
    LOOKING_BEHIND = auto()
    BISECTING_CULPRIT = auto()
    BISECTING_COMMITS = auto()
    BISECTING_NIGHTLIES = auto()
    PUTTING_MORE_BACK = auto()
    TRYING_PROJECT = auto()
    SEEKING_DEPENDENCY = auto()
    TRYING_NEWEST = auto()
    TRYING_OLDER_PYTHONS = auto()
    EXPLAINING_BUILD = auto()

    # Comparing a quantity
    RECORDING_MODULES = auto()
    SHIFT_NOT_PLACED = auto()
    MORE_SHIFTS = auto()
    MAY_SHIFT_BETWEEN = auto()
    NO_COMMIT_STANDS_OUT = auto()

    # Slips in how the case was given
    ADD_DATA = auto()
    ADD_PROJECT = auto()
    ADD_PACKAGE = auto()
    TRY_BLAME = auto()
    TRY_OLDER_PYTHON = auto()

    # Rebuilding an environment
    INSTALLED_AS_LISTED = auto()
    NOT_PINNED = auto()
    STANDS_IN = auto()
    LEFT_OUT = auto()
    ON_NO_INDEX = auto()
    PYTHON_STANDS_IN = auto()
    SETUPTOOLS_ADDED = auto()
    NOT_UNDERSTOOD = auto()
    MORE_NOT_UNDERSTOOD = auto()
    IN_SIDE = auto()

    # The ends of a blame
    END_PASSES = auto()
    END_PASSES_ON = auto()
    END_DIFFERS = auto()
    END_UNJUDGED = auto()
    SIDES_SWAPPED = auto()
    BOTH_FAIL = auto()
    TRY_EARLIER_DATE = auto()
    REBUILT_IN_PART = auto()
    COPY_PASSES = auto()
    COPY_DIFFERS = auto()
    COPY_DOES_NOT_PASS = auto()
    ALL_REBUILT = auto()
    NO_DIFFERENCE = auto()

    # Mixing two locks
    SUSPECT_ALONE = auto()
    SUSPECT_NEEDED = auto()
    SUSPECT_NEEDED_WITH = auto()
    SUSPECT_CLEARED = auto()
    CROSSING_UNCLEAR = auto()
    CROSSING_TIED = auto()
    ERROR = auto()
    DIFFERENT_RESULTS = auto()
    FLAKY_WITHOUT_CULPRIT = auto()
    NO_MIX_JUDGED = auto()
    MAY_BE_CULPRITS = auto()
    MOVE_TOGETHER = auto()
    NO_LONGER_REQUIRED = auto()
    NEWLY_REQUIRED = auto()
    NO_RELEASE = auto()
    RELEASE_RANGE = auto()
    RELEASE_BUT_OTHER = auto()
    RELEASE_BUT_UNCLEAR = auto()

    # Ways out
    USE = auto()
    REMOVE = auto()
    INSTALL = auto()
    SET = auto()
    UNSET = auto()
    ANOTHER_PROBLEM = auto()
    FORBIDDEN = auto()
    NO_COMMON_WAY_OUT = auto()
    NEEDS_ITS_ERA = auto()
    MAY_BE_BACKPORTED = auto()
    SERIES_NOT_RUN = auto()
    BUILD_WITH = auto()
    BUILDS_BUT_FAILS = auto()
    AFTER_THE_BUILD = auto()
    HOW_TO_PIN_TOOLS = auto()

    # Commits
    OTHER_CULPRIT_NO_COMMIT = auto()
    NO_COMMIT_SOUGHT = auto()
    NO_COMMIT_FOUND = auto()
    NO_COMMIT_NAMED = auto()
    DEPENDENCY_BETWEEN_COMMITS = auto()
    COMMIT_RANGE = auto()
    COMMIT_MOVES_DEPENDENCY = auto()
    BRANCH_ALWAYS_SO = auto()
    BRANCH_UNJUDGED = auto()
    PASSES_AT_FORK = auto()
    FAILS_AT_FORK = auto()
    BROKEN_ON_BRANCH = auto()
    FIXED_ON_BRANCH = auto()
    TITLED_COMMIT = auto()
    SOME_COMMIT = auto()
    SEARCH_FAILED = auto()

    # torch's nightlies
    NO_NIGHTLY_TRIED = auto()
    ONE_RELEASE_BRANCH = auto()
    NIGHTLIES_GONE = auto()
    NIGHTLIES_DO_NOT_SETTLE = auto()
    NIGHTLIES_FAIL_OTHERWISE = auto()
    AMONG_NIGHTLIES = auto()
    BUILDS_NAME_NO_COMMIT = auto()
    COMPARE_COMMITS = auto()
    TRACE_WITH_REPO = auto()
    NOT_TRACED = auto()

    # Revisions
    TREE_LOCKED = auto()
    TREE_UNLOCKED = auto()
    REVISION_LOCKED = auto()
    REVISION_DATED = auto()
    LOCK_WAS_STALE = auto()
    CROSSING_CODE = auto()
    FOR_CHECKS = auto()
    CODE_DID_IT = auto()
    PACKAGES_DID_IT = auto()
    PACKAGES_BREAK_OLD_CODE = auto()
    OLD_CODE_PASSES = auto()
    BOTH_DID_IT = auto()
    EITHER_DID_IT = auto()
    NOT_CROSSED = auto()
    HISTORY_SHALLOW = auto()
    NOT_AN_ANCESTOR = auto()
    NEVER_PASSED = auto()
    NEW_TEST = auto()
    ANOTHER_COMMIT = auto()
    WAY_OUT_LEAVES_CODE = auto()

    # Upgrades and bounds
    TRYING_NEWER = auto()
    SEEKING_BOUNDS = auto()
    SEEKING_START = auto()
    RUNNING_LOWEST = auto()
    NEWEST_FAIL = auto()
    NOT_BOUNDED = auto()

    # The user's own project
    PROJECT_DIFFERS = auto()
    PROJECT_DID_IT = auto()
    PROJECT_OR_HOST = auto()
    EARLIER_PROJECT_FAILS = auto()
    EARLIER_PROJECT_NOT_RUN = auto()


class Remark:
    def __init__(self, topic: Topic, **facts: object) -> None:
        self.topic = topic
        self.facts = facts

    def __repr__(self) -> str:
        return f"Remark({self.topic}, {self.facts})"
