"""OpenAI Agents with model calls as ordinary activities, which is the plugin's default."""

from benchmarks.peers import with_openai_temporal


async def main():
    await with_openai_temporal.main(local=False)
