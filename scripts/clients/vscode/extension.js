const fs = require("fs");
const path = require("path");
const vscode = require("vscode");

// Given a program that does not exist, VS Code waits for ever and says nothing.
function createDebugAdapterDescriptor() {
  const name = vscode.workspace.getConfiguration("wavestub").get("path");
  const folders = process.env.PATH.split(path.delimiter);
  const program = folders.map((folder) => path.resolve(folder, name)).find((file) => fs.existsSync(file));
  if (!program) {
    throw new Error(`Cannot find ${name}. Give its full path in the setting wavestub.path.`);
  }
  return new vscode.DebugAdapterExecutable(program, ["dap"]);
}

exports.activate = (context) => {
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("wavestub", { createDebugAdapterDescriptor }),
  );
};
