"""`eaco profile`: runs commands alone and in pairs, so that the history knows them before they are submitted."""
