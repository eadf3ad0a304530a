local dap = require("dap")

dap.adapters.lldb = { type = "executable", command = "lldb-dap-19" }

local waves = {
  name = "GPU waves",
  type = "lldb",
  request = "attach",
  stopOnEntry = true,
  ["gdb-remote-hostname"] = "127.0.0.1",
  ["gdb-remote-port"] = 2345,
}

for _, language in ipairs({ "opencl", "cpp", "cuda" }) do
  dap.configurations[language] = dap.configurations[language] or {}
  table.insert(dap.configurations[language], waves)
end
