const vscode = require("vscode");

exports.activate = (context) => {
  const createDebugAdapterDescriptor = () =>
    new vscode.DebugAdapterExecutable(vscode.workspace.getConfiguration("wavestub").get("path"), ["dap"]);
  context.subscriptions.push(
    vscode.debug.registerDebugAdapterDescriptorFactory("wavestub", { createDebugAdapterDescriptor }),
  );
};
