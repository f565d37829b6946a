from deteval.engine.protocol import PROTOCOLS

BOX_PRESETS = {name: preset for name, preset in PROTOCOLS.items() if preset.geometry == "box"}
