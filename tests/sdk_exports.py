"""A local graph's thread in the form that the SDK exports, for tests that need no server."""

from pydantic_core import to_jsonable_python


def history_of(graph, config):
    return [
        to_jsonable_python(
            {
                "values": state.values,
                "next": state.next,
                "tasks": [
                    {"name": task.name, "interrupts": task.interrupts, "result": task.result} for task in state.tasks
                ],
                "metadata": state.metadata,
                "checkpoint": state.config["configurable"],
                "parent_checkpoint": state.parent_config and state.parent_config["configurable"],
            }
        )
        for state in graph.get_state_history(config)
    ]
