"""Range models, position models and the model file."""
