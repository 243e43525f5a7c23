"""Words a hang: who waits where, and why the wait can't end."""
