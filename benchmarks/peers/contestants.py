"""Who takes part. Each runs from the module `with_NAME`."""

OURS = "counterfoil"
ON_TEMPORAL = ["pydantic_temporal", "openai_default", "openai_temporal"]
FLOOR = "floor"
NAMES = {
    OURS: "Counterfoil",
    "pydantic_temporal": "Pydantic AI on Temporal",
    "openai_default": "OpenAI Agents on Temporal",
    "openai_temporal": "OpenAI Agents on Temporal, local activities",
    "pydantic_dbos": "Pydantic AI on DBOS",
    "langgraph": "LangGraph",
    FLOOR: "Bare activities",
}
