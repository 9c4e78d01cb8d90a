"""The catalogue of models and prices, and what each workspace has switched on."""
