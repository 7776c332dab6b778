"""What runs passes: the manager, the registry, the rewrite driver, dumps and plug-ins."""
