"""What a user can ask. Each question is `ends -> symptoms -> causes -> workaround -> finding`."""
