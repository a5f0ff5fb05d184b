"""The question that comes before a strategy: what did the price do after a feature was high, or low?"""
