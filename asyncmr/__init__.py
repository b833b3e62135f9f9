"""MapReduce as an asyncio-native cluster runtime."""
