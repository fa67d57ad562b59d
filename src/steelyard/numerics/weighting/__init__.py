"""Nonresponse adjustment and calibration as functions of the weights."""
