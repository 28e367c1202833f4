dofile("/etc/eaco/cli_filter.lua").models = { "v100" }
