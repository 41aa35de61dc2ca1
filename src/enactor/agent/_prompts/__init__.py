"""All the words that Enactor itself says to a model."""
