"""Who takes part. Each runs from the module `with_NAME`."""

OURS = "counterfoil"
ON_TEMPORAL = ["pydantic_temporal", "openai_default", "openai_temporal"]
PEERS = [*ON_TEMPORAL, "pydantic_dbos", "langgraph"]  # these run in an environment of their own
FLOORS = ["libraries", "floor"]
NAMES = {
    OURS: "Counterfoil",
    "postgres": "Counterfoil on PostgreSQL",
    "pydantic_temporal": "Pydantic AI on Temporal",
    "openai_default": "OpenAI Agents on Temporal",
    "openai_temporal": "OpenAI Agents on Temporal, local activities",
    "pydantic_dbos": "Pydantic AI on DBOS",
    "langgraph": "LangGraph",
    "libraries": "Bare activities and libraries",
    "floor": "Bare activities",
}
