// Starts `stencilc lsp` once a .stn file is open.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const settings = workspace.getConfiguration("stencilc");
  const server = { command: settings.get("path"), args: ["lsp"] };
  client = new LanguageClient("stencilc", server, {
    documentSelector: ["file", "untitled"].map((scheme) => ({ scheme, language: "stn" })),
    initializationOptions: { ranks: settings.get("ranks") },
    synchronize: { fileEvents: workspace.createFileSystemWatcher("**/*.stn") },
  });
  return client.start();
};

exports.deactivate = () => client?.stop();
