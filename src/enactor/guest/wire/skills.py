"""The names by which the host and the interpreter speak of skills."""

SAVE, LOAD = "save_skill", "load_skill_source"  # built-in tools
READ, LOAD_FILES = "read_skill", "load_skill_files"  # those of Agent Skills
RUN = "run_skill"  # the interpreter's own
# Sent among an action's variables, so that the journal keeps which skills there were.
NAMES = "__skills__"
HAS_SCRIPTS = "<scripts>"  # among those names, if there were Agent Skills
