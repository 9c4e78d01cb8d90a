// Pages come whole from the server. This keeps them current, and sends forms without a reload.
import { sendForms } from "./forms.js";
import { keepCurrent } from "./live.js";
import { takeShortcuts } from "./shortcuts.js";

keepCurrent();
sendForms();
takeShortcuts();
