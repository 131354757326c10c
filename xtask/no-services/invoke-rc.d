#!/bin/sh
# Start, stop and reload nothing.
