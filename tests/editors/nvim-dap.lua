-- Loads the nvim-dap example, and runs the demo with the adapter and the configuration that it gives.
-- Neither Debian nor conda-forge packages nvim-dap, so a table stands in for it.
local dap = { adapters = {}, configurations = {} }
package.loaded.dap = dap
dofile(vim.env.EXAMPLES .. "/nvim-dap.lua")

for _, file in ipairs({ "k.hip", "k.cl" }) do
  vim.cmd.edit(file)
  io.write(file, " ", #dap.configurations[vim.bo.filetype], "\n")
end

local launch = vim.tbl_extend("force", dap.configurations[vim.bo.filetype][1], { command = { "demo" } })
local adapter, heard = dap.adapters[launch.type], ""
local process = vim.system({ adapter.command, unpack(adapter.args) }, {
  stdin = true,
  stdout = function(_, text)
    heard = heard .. (text or "")
  end,
})
for seq, request in ipairs({ { "initialize", { adapterID = "nvim-dap" } }, { launch.request, launch }, { "configurationDone" } }) do
  local body = vim.json.encode({ seq = seq, type = "request", command = request[1], arguments = request[2] })
  process:write(("Content-Length: %d\r\n\r\n%s"):format(#body, body))
end
vim.wait(100000, function()
  return heard:find('"event":"stopped"')
end)
io.write(heard)
vim.cmd("qall!")
