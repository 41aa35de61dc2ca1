"""The one place where tests look beneath the public interface of a session or an agent."""

from enactor._threads import CallerContext
from enactor.session import Driver


def toolbox_of(owner):
    return (owner._live if hasattr(owner, "_live") else owner._runner).toolbox


def journal_of(owner):
    return toolbox_of(owner).journal


def confinement_of(session):
    return session._live.sandbox


def variables_of(session):
    return session._live.variables()


def executor_of(session):
    return session._live._executor


def sandbox_of(session):
    return executor_of(session).interpreter.open()


def call_from(origin, session, name):
    return session._live.call(name, None, Driver(origin))


def run_with_listener(agent, task, listener):
    """The listener is called on the run's own thread, so it can act at an exact moment."""
    return agent._runner.start(task, CallerContext(), listener)
