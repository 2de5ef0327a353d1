"""From any operator's rounds of work to the transfers of a schedule."""
