"""The methods and the study of Liang, Zhang, Zhang and Cao, Scientific Reports 9:2869 (2019)."""
