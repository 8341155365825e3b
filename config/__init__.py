"""Settings, the rule language and equipment tables. Nothing here imports the rest of Photopeak."""
