from deteval.engine.protocol import PRESETS

BOX_PRESETS = {name: preset for name, preset in PRESETS.items() if preset.geometry == "box"}
