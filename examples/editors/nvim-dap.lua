-- wavestub for nvim-dap. Start with :DapContinue; :lua require("dap").step_back() steps back.
local dap = require("dap")

dap.adapters.wavestub = { type = "executable", command = "wavestub", args = { "dap" } }

-- Neovim takes .cl for Lisp, and some versions do not know .hip.
vim.filetype.add({ extension = { cl = "opencl", hip = "cpp" } })

local function ask_for_command()
  return require("dap.utils").splitstr(vim.fn.input("wavestub ", "exec -- ./", "file"))
end

local configurations = {
  { name = "wavestub: launch", type = "wavestub", request = "launch", command = ask_for_command },
  { name = "wavestub: attach", type = "wavestub", request = "attach", target = "127.0.0.1:2345" },
}

for _, filetype in ipairs({ "opencl", "c", "cpp", "cuda", "python", "glsl", "asm" }) do
  dap.configurations[filetype] = vim.list_extend(dap.configurations[filetype] or {}, configurations)
end
