package rig

import "syscall"

// dieWithParent leaves nothing running when a test run times out or is killed.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
