package cli

// SetDefaultAddress replaces the default address of NATS, so that a test never reaches a real server there.
func SetDefaultAddress(address string) { defaultListen = address }
